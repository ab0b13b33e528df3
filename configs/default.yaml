# One leg of training for the bundled `default` model, on permissive data only: about 30 minutes of one core.
# Each leg goes on from the last, with a seed of its own. The first started from `--init nuclei-0.1`.
# Its scores, and the legs so far, are in gsnhv_jax/weights/nuclei.md.
#   python train.py --config configs/default.yaml --data.root DATA --out RUN
init: default
init_rate: 1
head_only: 0
seed: 3
steps: 7000
validate_every: 7000
log_every: 100
optimizer: {learning_rate: 0.002, decay: 0.8}
augment: {zoom: 0.3, stretch: 0.12, stain: 0.85}
loss: {consistency: 11, type_bce: 4}
data:
  class_names: [epithelial, inflammatory, stromal]
  validation: 0.12
  split_seed: 4 # CoNSeP's validation images then hold none of its scarce healthy epithelium.
  sets:
    - {path: consep, weight: 0.48}
    - {path: brca_m2c, mpp: 0.5, weight: 0.22}
    - {path: tnbc, weight: 0.11}
    # The lymphoid organs' masks miss some nuclei, so they weigh little. They alone show sheets of lymphocytes,
    # which are otherwise taken for epithelium. That class is model-labelled, from the organ's name.
    - {path: nuinsseg, mpp: 0.25, weight: 0.17, merged: true, without: ["*tonsil", "*spleen", "*thymus", "*femur"]}
    - path: nuinsseg
      name: lymphoid
      mpp: 0.25
      weight: 0.02
      role: train_only
      merged: true
      only: [mouse_spleen, mouse_thymus]
      classes: {unclassed: inflammatory}
    - {path: kumar, role: validation} # Non-commercial, so no weight is fitted to it.
