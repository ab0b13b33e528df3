# The compact model on Kumar alone, for the paper's Table 5. The data's terms make its weights non-commercial.
#   python train.py --config configs/kumar.yaml --data.path DATA/kumar --out RUN
#   python evaluate.py --model RUN --data.path DATA/kumar --out RUN-scores
# Its cost and scores are in docs/papers.md.
steps: 8000
validate_every: 2000
fade: [0.075, 0.225]
optimizer: {warmup: 0.0125}
data: {classes: none}
loss: {by_nucleus: false}
