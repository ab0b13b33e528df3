# One leg of the bundled `tumour` model: about 12 minutes of one core. The first started from `--init default`.
# Its scores are in gsnhv_jax/weights/tumour.md.
#   python train.py --config configs/tumour.yaml --data.root DATA --out RUN
terms: For non-commercial use only, as it learnt from OCELOT (CC BY-NC 4.0) and Kumar (CC BY-NC-SA 4.0).
init: tumour
init_rate: 1
head_only: 0
seed: 201
steps: 2800
validate_every: 2800
log_every: 100
patch: 192
batch_size: 6
optimizer: {learning_rate: 0.002, decay: 0.8}
augment: {zoom: 0.2, stretch: 0.1}
loss: {type_bce: 7, type_dice: 0.1}
data:
  class_names: [epithelial, tumour, inflammatory, stromal]
  validation: 0.12
  split_seed: 4
  sets:
    - {path: ocelot, mpp: 0.25, weight: 0.5}
    - {path: consep, weight: 0.18}
    - {path: brca_m2c, mpp: 0.5, weight: 0.09}
    - {path: kumar, weight: 0.11}
    - {path: tnbc, weight: 0.03, role: train_only}
    # NuInsSeg gives no diagnoses. These two classes are model-labelled, by organ.
    - path: nuinsseg
      name: benign
      mpp: 0.25
      weight: 0.08
      merged: true
      only: ["*liver", "*kidney", "*pancreas", "*salivary_gland", "*jejunum", "*placenta", "*bladder", "*cardia"]
      classes: {unclassed: not tumour}
    - path: nuinsseg
      name: squamous
      mpp: 0.25
      weight: 0.05
      merged: true
      only: ["*oesophagus", "*tongue"]
      classes: {unclassed: not tumour}
    - path: nuinsseg
      name: lymphoid
      mpp: 0.25
      weight: 0.01
      role: train_only
      merged: true
      only: [mouse_spleen, mouse_thymus]
      classes: {unclassed: inflammatory}
