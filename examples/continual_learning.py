"""Learn the digits two at a time in Avalanche, with a memory of 20 condensed images."""

import torch
from avalanche.benchmarks import nc_benchmark
from avalanche.evaluation.metrics import accuracy_metrics
from avalanche.training.plugins import EvaluationPlugin
from sklearn.datasets import load_digits
from torch.utils.data import TensorDataset

import dctoolkit
from dctoolkit_avalanche import CondensedReplay

torch.manual_seed(0)
digits = load_digits()
images = torch.tensor(digits.images / 8 - 1, dtype=torch.float32)[:, None]
labels = torch.tensor(digits.target)
train, test = (
    TensorDataset(images[rows], labels[rows]) for rows in (slice(1347), slice(1347, None))
)
benchmark = nc_benchmark(train, test, n_experiences=5, task_labels=False, seed=0)

model = dctoolkit.build_network("mlp", (1, 8, 8), 10)
strategy = CondensedReplay(
    model=model,
    optimizer=torch.optim.Adam(model.parameters(), lr=0.003),
    criterion=torch.nn.CrossEntropyLoss(),
    train_mb_size=32,
    train_epochs=8,
    eval_mb_size=256,
    evaluator=EvaluationPlugin(accuracy_metrics(stream=True), loggers=[]),
    mem_size=20,
    method="dm",
    steps=20,
)
for experience in benchmark.train_stream:
    strategy.train(experience)

accuracy = strategy.eval(benchmark.test_stream)["Top1_Acc_Stream/eval_phase/test_stream/Task000"]
print(strategy.memory.condensed)
print(f"After five experiences, the model that replays the set scores {100 * accuracy:.1f}%.")
