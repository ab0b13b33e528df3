# The compact model on CoNSeP alone, for the paper's Tables 5 and 6. Cost and scores: docs/papers.md.
# It learns all seven classes, whose probabilities add up to the paper's three or to HoVer-Net's four.
#   python train.py --config configs/consep.yaml --data.path DATA/consep --out RUN
#   python evaluate.py --model RUN --data.path DATA/consep --out RUN-scores    # also with --data.classes hovernet
steps: 8000
seed: 4 # The same validation images as the bundled model's.
validate_every: 2000
fade: [0.075, 0.225]
optimizer: {warmup: 0.0125}
data: {classes: all, validation: 0.12}
loss: {by_nucleus: false}
