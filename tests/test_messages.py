"""An error names an option as the user typed it: a flag on the command line, and an argument in Python."""

import pytest

import repro
from repro import ReproError, Slurm


@pytest.mark.parametrize(
    ("flags", "on_command_line", "arguments", "in_python"),
    [
        ("--seeds 0", "--seeds must", lambda: {"seeds": 0}, "seeds must"),
        ("--batch-size 0", "--batch-size must", lambda: {"batch_size": 0}, "batch_size must"),
        ("--eager --fast", "--eager and --fast", lambda: {"eager": True, "fast": True}, "eager=True and fast=True"),
        ("--executor slurm --time 0", "--time must", lambda: {"slurm": Slurm(minutes=0)}, "Slurm(minutes=...) must"),
        ("--executor slurm --mem lots", "--mem must", lambda: {"slurm": Slurm(mem="lots")}, "Slurm(mem=...) must"),
        (
            "--executor slurm --device cuda",
            "--device cuda on Slurm needs --gpus 1",
            lambda: {"slurm": Slurm(), "device": "cuda"},
            "device='cuda' on Slurm needs Slurm(gpus=1)",
        ),
    ],
)
def test_an_error_names_what_the_user_typed(cli, flags, on_command_line, arguments, in_python):
    assert cli("run", "hello_world", *flags.split()).err.startswith(f"repro: {on_command_line}")
    with pytest.raises(ReproError) as refusal:
        repro.run("hello_world", **arguments())
    assert str(refusal.value).startswith(in_python)


def test_a_slurm_option_cannot_add_a_line_to_the_job_script():
    with pytest.raises(ReproError, match="one line of text"):
        Slurm(qos="normal\necho")
