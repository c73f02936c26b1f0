from types import SimpleNamespace

from transformers import TrainerControl, TrainerState

from hf_ltl.workflows.callbacks import TolerantEarlyStoppingCallback


def run_early_stopping(losses):
    """Return the best and the last step, after tracking the best loss as `Trainer` does."""
    args = SimpleNamespace(metric_for_best_model="loss", greater_is_better=False)
    callback = TolerantEarlyStoppingCallback(2, 0.01)
    state = TrainerState(max_steps=5)
    control = TrainerControl(should_save=True)
    for state.global_step, loss in enumerate(losses, 1):
        callback.on_evaluate(args, state, control, {"eval_loss": loss})
        if state.best_metric is None or loss < state.best_metric:
            state.best_metric = loss
            state.best_global_step = state.global_step
        if control.should_training_stop:
            break
    return state.best_global_step, state.global_step


def test_the_last_checkpoint_is_preferred_to_a_marginally_better_one():
    assert run_early_stopping([2.2, 2.0, 2.01, 2.005, 2.01]) == (5, 5)


def test_a_slowly_increasing_loss_still_stops_the_run():
    assert run_early_stopping([2.0, 2.015, 2.03, 2.045, 2.06]) == (1, 4)
