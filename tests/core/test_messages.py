import importlib

from mgmo_nb.core.messages import say


def test_importing_a_kernel_does_not_move_progress_into_a_scripts_output(capsys):
    importlib.import_module("ipykernel")
    say("Training.")
    assert capsys.readouterr() == ("", "Training.\n")
