# One leg of training for the bundled `default` model, on permissive data only: about 40 minutes of two cores.
# Each leg goes on from the last, with a seed of its own. The first started from `--init nuclei-0.1`.
# Its scores, and the legs so far, are in gsnhv_jax/weights/nuclei.md.
#   python train.py --config configs/default.yaml --data.root DATA --out RUN
init: default
init_rate: 1
head_only: 0
seed: 4
steps: 13000
validate_every: 13000
log_every: 100
optimizer: {learning_rate: 0.002, decay: 0.8}
augment: {zoom: 0.3, stretch: 0.12, stain: 0.8, degrade: 0.17}
loss: {consistency: 11, type_bce: 4, contact: 3}
data:
  class_names: [epithelial, inflammatory, stromal]
  validation: 0.12
  split_seed: 4 # CoNSeP's validation images then hold none of its scarce healthy epithelium.
  sets:
    - {path: consep, weight: 0.5}
    - {path: brca_m2c, mpp: 0.5, weight: 0.21}
    - {path: tnbc, weight: 0.09}
    # NuInsSeg has no classes. These are model-labelled, by organ, and are all that the model sees of benign
    # epithelium outside the colon and the breast.
    - path: nuinsseg
      name: parenchyma
      mpp: 0.25
      weight: 0.06
      role: train_only
      merged: true
      only: [human_liver, mouse_kidney, "*pancreas", "*oesophagus", "*peritoneum"]
      classes: {unclassed: epithelial}
    - path: nuinsseg
      name: mixed
      mpp: 0.25
      weight: 0.04
      role: train_only
      merged: true
      only: [mouse_liver, human_kidney, "*jejunum", "*placenta", "*tongue", "*rectum"]
      classes: {unclassed: epithelial or stromal}
    - path: nuinsseg
      name: muscle
      mpp: 0.25
      weight: 0.025
      role: train_only
      merged: true
      only: ["*muscle", "*heart", "*fat", "*umbilical_cord"]
      classes: {unclassed: stromal}
    # The lymphoid organs' masks miss some nuclei, so they weigh little. They alone show sheets of lymphocytes,
    # which are otherwise taken for epithelium.
    - path: nuinsseg
      name: lymphoid
      mpp: 0.25
      weight: 0.02
      role: train_only
      merged: true
      only: [mouse_spleen, mouse_thymus]
      classes: {unclassed: inflammatory}
    - path: nuinsseg
      name: unclassed
      mpp: 0.25
      weight: 0.035
      role: train_only
      merged: true
      only: ["*brain", "*cardia", "*cerebellum", "*epiglottis", "*lung", "*pylorus", "*testis"]
    - {path: nuinsseg, mpp: 0.25, role: validation, merged: true, only: ["*bladder", "*melanoma", "*salivary_gland"]}
    - {path: kumar, role: validation} # Non-commercial, so no weight is fitted to it.
