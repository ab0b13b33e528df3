# One leg of the bundled `tumour` model: about 6 minutes of one core. The first started from `--init default`.
# Its scores are in gsnhv_jax/weights/tumour.md.
#   python train.py --config configs/tumour.yaml --data.root DATA --out RUN
terms: For non-commercial use only, as it learnt from OCELOT (CC BY-NC 4.0) and Kumar (CC BY-NC-SA 4.0).
init: tumour
init_rate: 1
head_only: 0
seed: 201
steps: 1500
validate_every: 1500
log_every: 100
patch: 192
batch_size: 6
optimizer: {learning_rate: 0.0015, decay: 0.8}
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
    # NuInsSeg gives no diagnoses. These classes are model-labelled, by organ. A mere "not tumour" would not do:
    # the network knows this camera, and would give all its nuclei the one class that the lymphoid images have.
    - path: nuinsseg
      name: parenchyma
      mpp: 0.25
      weight: 0.07
      merged: true
      only: [human_liver, "*kidney", "*pancreas", "*oesophagus"]
      classes: {unclassed: epithelial}
    - path: nuinsseg
      name: mixed
      mpp: 0.25
      weight: 0.04
      role: train_only
      merged: true
      only: [mouse_liver, "*salivary_gland", "*placenta", "*tongue"]
      classes: {unclassed: epithelial or stromal}
    - path: nuinsseg
      name: muscle
      mpp: 0.25
      weight: 0.03
      merged: true
      only: [mouse_muscle, "*heart", "*fat", "*umbilical_cord"]
      classes: {unclassed: stromal}
    - path: nuinsseg
      name: lymphoid
      mpp: 0.25
      weight: 0.015
      role: train_only
      merged: true
      only: [mouse_spleen, mouse_thymus]
      classes: {unclassed: inflammatory}
