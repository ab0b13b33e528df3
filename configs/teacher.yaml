# A wide GSN-HVNET on the default model's data, from which the bundled models learn. It needs a GPU.
#   python train.py --config configs/default.yaml --config configs/teacher.yaml --data.root DATA --out TEACHER
init: null
teacher: null
steps: 9000
validate_every: 3000
log_every: 250
batch_size: 24
patch: 192
halo: 128
norm: batch
dtype: bfloat16
model:
  stem_width: 48
  widths: [64, 144, 288, 384]
  blocks: [2, 3, 4, 2]
  plain_modules: 4
  decoder_widths: [256, 144, 64]
  dense_blocks: [0, 0]
optimizer: {learning_rate: 0.003, weight_decay: 0.15, decay: 0.8}
loss: {consistency: 0, type_bce: 3}
