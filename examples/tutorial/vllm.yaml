# A small chat model on the CPU, served on loopback.
model: HuggingFaceTB/SmolLM2-135M-Instruct
host: 127.0.0.1
dtype: float32
max-model-len: 2048
block-size: 16
kv-cache-memory-bytes: 134217728
enforce-eager: true
compilation-config: '{"custom_ops": ["none"]}'
kernel-config: '{"enable_jit_warmup": false}'
enable-prompt-tokens-details: true
