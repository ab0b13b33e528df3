# The bundled `colon` model, with the paper's classes, from `default`: about 8 minutes of one core.
# Its scores are in gsnhv_jax/weights/colon.md.
#   python train.py --config configs/colon.yaml --data.root DATA --out RUN
init: default
init_rate: 1
head_only: 0
seed: 100
steps: 1600
validate_every: 1600
log_every: 100
patch: 192
batch_size: 6
optimizer: {learning_rate: 0.0012, decay: 0.9}
augment: {stain: 0.7, degrade: 0.1}
loss: {type_bce: 2.5}
data:
  class_names: [normal, inflammatory, malignant]
  validation: 0.12
  split_seed: 4
  sets:
    - {path: consep, weight: 0.92}
    - {path: tnbc, weight: 0.08, role: train_only}
