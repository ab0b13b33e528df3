# Quadra Sense as the paper describes it, with its cross-validation and its comparisons.
#   python train.py --config configs/quadra_sense.yaml --data.path DIR --out RUN
# It fetches Inception-v4's weights (171 MB) once. Its cost and scores are in docs/papers.md.
job: mitosis
preprocess: {macenko: true, median: true, equalise: true, standardise: true}
roi:
  widths: [16, 32, 48, 64]
  patch: 96
  mosaic: 1
  cross_entropy_weight: 0
  rounds: 1
  transplant: 0
  loop: {steps: 1500, batch_size: 16}
candidates_per_mm2: 120
folds: 5
comparison_folds: 3
deep:
  loop:
    steps: 400
    batch_size: 16
    validate_every: 200
    log_every: 100
    average_decay: 0
    optimizer: &adam {name: adamw, learning_rate: 1.0e-4, weight_decay: 0, warmup: 0, decay: 0, clip_norm: null}
classifier:
  kind: quartet
  use_roi_score: false
  loop:
    steps: 20000  # 100 epochs of 3,200 candidates, which early stopping cuts short.
    batch_size: 16
    validate_every: 500
    patience: 2
    log_every: 100
    average_decay: 0
    optimizer: *adam
