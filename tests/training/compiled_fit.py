"""`fit`, as a program that compares the selected kernels with the eager code on every batch.

A recompilation after the warm-up is an error, as a graph break always is. TEST_COMPILE_BACKEND names the backend, and
TEST_FAILING_RANK a rank on which the compiler fails.
"""

import os
import sys
from functools import partial

import torch
from pytorch_lightning import Callback

import ostinato
from ostinato.lightning_modules import kernel_selection


class CompareWithEager(Callback):
    def __init__(self):
        self.errors, self.row_counts = [], set()

    def on_train_batch_end(self, trainer, module, outputs, batch, batch_index):
        def compute_gradient():
            torch.manual_seed(batch_index)
            loss = module.task.sums(batch.groups, 0)["loss"]
            return loss, torch.cat([each.flatten() for each in torch.autograd.grad(loss, list(module.parameters()))])

        expected_loss, expected = compute_gradient()
        with module.kernel_selector.use_selected_kernels(batch.groups):
            loss, gradient = compute_gradient()
        self.errors.append([abs(loss / expected_loss - 1), (gradient - expected).norm() / expected.norm()])
        self.row_counts.add(sum(group.samples for group in batch.groups))

    def on_train_end(self, trainer, module):
        loss_error, gradient_error = torch.tensor(self.errors).amax(dim=0).tolist()
        graph_count = torch._dynamo.utils.counters["stats"]["unique_graphs"]
        results = (
            module.kernel_selector.choice.compiled,
            graph_count,
            len(self.row_counts),
            loss_error,
            gradient_error,
        )
        sys.stdout.write(f"RESULT {' '.join(map(str, results))}\n")


def fail_to_compile(*_):
    raise RuntimeError("No C compiler was found")


if __name__ == "__main__":
    fails = os.environ.get("LOCAL_RANK", "0") == os.environ.get("TEST_FAILING_RANK")
    torch.compile = partial(torch.compile, backend=fail_to_compile if fails else os.environ["TEST_COMPILE_BACKEND"])
    kernel_selection.STANCE_AFTER_WARM_UP = "fail_on_recompile"
    ostinato.fit(*sys.argv[3:], callbacks=CompareWithEager())
