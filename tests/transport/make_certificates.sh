#!/bin/sh
# Makes the tests' keys and certificates in the folder $1.
set -eu
cd "$1"

# request NAME OUTPUT [FLAGS]
request() {
  name=$1 output=$2
  shift 2
  openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj "/CN=$name" \
    -keyout "$name.key" -out "$output" "$@"
}
ca() { openssl ca -batch -config ca.conf -cert ca.pem -keyfile ca.key "$@"; }

cat >ca.conf <<END
[ca]
default_ca = test
[test]
database = index
new_certs_dir = .
rand_serial = yes
serial = serial
default_md = sha256
default_days = 2
default_crl_days = 2
policy = any
[any]
commonName = supplied
END
: >index

request ca ca.pem -x509
request outsider outsider.pem -x509
for name in member revoked; do
  request "$name" request.csr
  ca -notext -in request.csr -out "$name.pem"
done
ca -revoke revoked.pem
ca -gencrl -out revocations.pem

echo 'open sesame' >password
openssl pkey -in member.key -aes128 -passout file:password -out locked.key
cp member.pem locked.pem
