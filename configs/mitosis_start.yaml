# The first leg of the bundled mitosis detector, which configs/mitosis.yaml goes on from. 42 minutes of CPU time.
#   gsnhv train --config configs/mitosis_start.yaml --data.root DATA --out START
# It fetches ResNet-18's ImageNet weights (47 MB).
job: mitosis
data:
  sets:
    - {name: mitos14, path: mitos14, weight: 0.3}
    - {name: crops, path: mitosis_crops, weight: 0.48}
    - {name: consep, path: consep/Train/Images, mpp: 0.25, weight: 0.045, role: unlabelled}
    - {name: tnbc, path: tnbc, mpp: 0.25, weight: 0.02, role: unlabelled}
    - {name: nuinsseg, path: nuinsseg, mpp: 0.25, weight: 0.085, role: unlabelled}
    - {name: brca_m2c, path: brca_m2c/train, mpp: 0.5, weight: 0.07, role: unlabelled}
  validation_cases: ["03"]  # Of the five MITOS cases, one with mitoses enough to measure by.
roi:
  patch: 64
  mosaic: 1
  transplant: 0.3
  frame_negatives: 1
  loop: {batch_size: 48}
classifier: {frame_negatives: 1}
