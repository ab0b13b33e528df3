# The bundled `colon` model, with the paper's classes, from `default`: about 25 minutes of two cores.
# Its scores are in gsnhv_jax/weights/colon.md.
#   python train.py --config configs/colon.yaml --data.root DATA --out RUN
init: default
init_rate: 1
head_only: 0
seed: 100
steps: 6000
validate_every: 6000
log_every: 100
batch_size: 8
accumulate: 2 # Four patches at a time stay in a CPU's cache.
optimizer: {learning_rate: 0.0016, decay: 0.9}
augment: {zoom: 0.15, stretch: 0.08, stain: 0.45, degrade: 0.08}
loss: {type_bce: 3, contact: 3}
data:
  class_names: [normal, inflammatory, malignant]
  validation: 0.15 # Four images, which are enough to tune the thresholds on.
  split_seed: 4
  sets:
    - {path: consep}
