"""A run's history as a TensorBoard event file."""

from torch.utils.tensorboard import SummaryWriter

from kgdist.runs.history import History, numbers
from kgdist.storage import scratch_folder


def event_file(history: History) -> bytes:
    """Every number of every epoch. Steps count the epochs of all stages.

    The file is made anew each time, since a resume may go back, and object storage cannot append.
    """
    with scratch_folder() as folder:
        with SummaryWriter(folder.root) as writer:
            for step, epoch in enumerate(history, 1):
                for tag, value in numbers(epoch):
                    writer.add_scalar(tag, value, step)
        return folder.read(*folder.names())
