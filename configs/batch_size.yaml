# The paper's Table 4: Dice at small batches, with each norm as published, on the paper's 80 px patches.
# Run it with --batch_size 1, 2 and 3, and with --norm switchable and batch:
#   python train.py --config configs/batch_size.yaml --batch_size 1 --norm batch --data.path DATA/consep --out RUN
#   python evaluate.py --model RUN --data.path DATA/consep --out RUN-scores
# These are short runs. Their cost and scores, on Kumar too, are in docs/papers.md.
steps: 2000
validate_every: 1000
patch: 80
fade: null
data: {classes: none}
loss: {by_nucleus: false}
