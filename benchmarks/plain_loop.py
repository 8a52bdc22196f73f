"""The baseline: an experiment's model, loss and optimiser in a hand-written eager loop, with the data in memory.

python plain_loop.py FILE [--batch-size N] [--device cuda]
"""

import argparse
import runpy

import torch

parser = argparse.ArgumentParser()
parser.add_argument("file")
parser.add_argument("--batch-size", type=int)
parser.add_argument("--device", default="cpu")
options = parser.parse_args()

fit = runpy.run_path(options.file)["experiment"].fits[0]
data = fit.data()
(x, y), (test_x, test_y) = ((x.to(options.device) / 255, y.to(options.device)) for x, y in (data.train, data.test))
model = fit.model().to(options.device)
optimizer = fit.optimizer(model.parameters())
for _ in range(fit.epochs):
    model.train()
    total, right = torch.zeros((), device=options.device), torch.zeros((), device=options.device)
    for batch in torch.randperm(len(x), device=options.device).split(options.batch_size or fit.batch_size):
        optimizer.zero_grad()
        outputs, targets = model(x[batch]), y[batch]
        loss = fit.loss(outputs, targets)
        loss.backward()
        optimizer.step()
        total += loss.detach() * len(batch)
        right += (outputs.argmax(1) == targets).sum()
    model.eval()
    with torch.no_grad():
        outputs = torch.cat([model(part) for part in test_x.split(250)])
    print(total / len(x), right / len(x), fit.loss(outputs, test_y), (outputs.argmax(1) == test_y).float().mean())
