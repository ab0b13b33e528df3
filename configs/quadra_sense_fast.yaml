# The bundled mitosis detector: Quadra Sense's ROI network, then a ResNet on the candidates' pixels.
#   python train.py --config configs/quadra_sense_fast.yaml --data.path DIR --out RUN
# Training fetches ResNet-18's ImageNet weights (47 MB); the detector needs no download.
# Its cost and scores are in docs/mitoses.md.
job: mitosis
roi: {cross_entropy_weight: 10}
candidates_per_mm2: 200
folds: 3
classifier:
  kind: resnet
  augment: {stain: 0.6, degrade: 0.04}
  transplant: 0.6
  use_roi_score: true
  loop:
    steps: 1000
    optimizer: {name: adamw, learning_rate: 0.001, warmup: 0.05}
