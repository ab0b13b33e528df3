# The compact model on CPM-17, for the paper's Table 5.
#   python train.py --config configs/cpm17.yaml --data.path DATA/cpm17 --out RUN
#   python evaluate.py --model RUN --data.path DATA/cpm17 --out RUN-scores
# We have no copy of CPM-17, so it has no score.
steps: 8000
validate_every: 2000
fade: [0.075, 0.225]
optimizer: {warmup: 0.0125}
data: {classes: none}
loss: {by_nucleus: false}
