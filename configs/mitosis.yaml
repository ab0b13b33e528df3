# The bundled mitosis detector: the mitosis job's defaults, on frames, crops and tissue without labels.
#   gsnhv train --config configs/mitosis.yaml --data.root DATA --out RUN
# It takes 42 minutes of CPU time. Training fetches ResNet-18's ImageNet weights (47 MB); the detector needs no download.
# Add `--init default` to go on from the bundled weights. Its data and scores are in gsnhv_jax/weights/mitosis.md.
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
