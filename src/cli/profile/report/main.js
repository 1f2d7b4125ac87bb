// Puts the page together, with the findings first.

const data = JSON.parse(document.getElementById("data").textContent);
const cards = [
  !data.complete && card("bad", "Part of the data is missing", data.warnings),
  ...(data.diff ? verdictCards(data) : findingCards(data.profile)),
  data.complete && data.warnings.length > 0 && card("warn", "Warnings", data.warnings),
];
const sections = [
  section("Findings", element("div", { className: "cards" }, ...cards)),
  ...(data.diff ? diffSections(data) : profileSections(data.profile)),
].filter((entry) => entry);

document.title = data.diff ? `${data.before.path} → ${data.after.path}` : data.profile.path;
document.querySelector("h1").textContent = document.title;
document.querySelector("nav").append(
  ...sections.map((entry) => element("a", { href: `#${entry.id}` }, entry.firstChild.textContent)));
document.querySelector("main").replaceChildren(...sections);
document.body.dataset.state = "ready";
