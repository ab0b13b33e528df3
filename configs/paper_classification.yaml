# GSN-HVNET at the paper's size and with its recipe: three branches, within 3% of the paper's 32.52M parameters.
# It needs a GPU; it has not been trained to the end, so it has no score.
#   python train.py --config configs/paper_classification.yaml --data.path DATA/consep --out RUN
steps: 200000
validate_every: 5000
batch_size: 4
patch: 80
fade: null
average_decay: 0
data:
  classes: paper
model:
  stem_width: 64
  stem_kernel: 7
  stem_stride: 1
  widths: [64, 192, 640, 1728]
  blocks: [1, 2, 3, 1]
  expansion: 2
  plain_modules: 0
  decoder_widths: [384, 128, 32]
  dense_blocks: [8, 4]
  growth: 32
  shared_decoder: false
  core: false
optimizer:
  name: adamw
  learning_rate: 1.0e-4
  weight_decay: 0.1
  warmup: 0
  decay: 0
  clip_norm: null
augment:
  stain: 0.4
  degrade: 0
  blank: 0
loss:
  nucleus_bce: 1
  nucleus_dice: 1
  hv_mse: 1
  hv_msge: 1
  type_bce: 2
  type_dice: 1
  contact: 0
  by_nucleus: false
  type_stride: 1
watershed:
  paper_k: 0.1
  opening_um: 1.0
