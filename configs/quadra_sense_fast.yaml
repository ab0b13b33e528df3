# A quick detector from a few cases of frames: Quadra Sense's ROI network, then a ResNet on the candidates' pixels.
#   python train.py --config configs/quadra_sense_fast.yaml --data.path DIR --out RUN
# It is cross-validated, and then learns from every case. Training fetches ResNet-18's ImageNet weights (47 MB).
job: mitosis
folds: 3
roi:
  widths: [16, 32, 48, 64]
  patch: 96
  mosaic: 1
  rounds: 1
  transplant: 0
  loop: {steps: 1500, batch_size: 16}
classifier:
  rounds: 1
  loop: {steps: 1000, optimizer: {learning_rate: 0.001}}
