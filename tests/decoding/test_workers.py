import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from hf_ltl import InputError, Rules, SuffixPipeline
from hf_ltl.decoding.workers import map_batches
from hf_ltl.logs.simulate import CLAIM_RULES, OBLIGATIONS, simulate_export
from hf_ltl.workflows.train import train

CPU = torch.device("cpu")


@pytest.fixture
def two_threads(monkeypatch):
    """Only this process reports two threads, as a real worker has one."""
    process_id = os.getpid()
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2 if os.getpid() == process_id else 1)


def get_process_ids(batch_count, device=CPU):
    return dict(map_batches(lambda _: os.getpid(), range(batch_count), device))


def test_workers_share_the_batches_and_leave_the_random_state(two_threads):
    random_state = torch.get_rng_state()
    process_ids = get_process_ids(5)
    assert sorted(process_ids) == [0, 1, 2, 3, 4]
    assert len(set(process_ids.values())) == 3
    assert torch.equal(torch.get_rng_state(), random_state)


def test_no_worker_starts_for_few_batches_an_accelerator_or_a_second_thread(two_threads):
    assert set(get_process_ids(3).values()) == {os.getpid()}
    assert set(get_process_ids(5, torch.device("cuda")).values()) == {os.getpid()}
    with ThreadPoolExecutor(1) as pool:
        assert set(pool.submit(get_process_ids, 5).result().values()) == {os.getpid()}
        assert set(get_process_ids(5).values()) == {os.getpid()}


def test_an_input_error_of_a_worker_keeps_its_message(two_threads):
    def check_batch(batch):
        if batch == 1:
            raise InputError("batch 1 is invalid")

    with pytest.raises(InputError, match=r"^batch 1 is invalid$"):
        list(map_batches(check_batch, range(5), CPU))


def test_workers_give_the_predictions_of_one_process(tmp_path, monkeypatch, request):
    log = simulate_export(12)
    train(
        log,
        tmp_path / "model",
        Rules([*OBLIGATIONS, *CLAIM_RULES]),
        max_steps=2,
        test_size=0,
        allow_unseen_activities=True,
    )
    pipeline = SuffixPipeline.from_pretrained(tmp_path / "model", num_samples=4, device="cpu")
    monkeypatch.setattr("hf_ltl.decoding.decoder._MAX_REQUESTS_PER_BATCH", 3)

    def predict():
        return pipeline(log, what_if=True, explain=True, running=True), pipeline.simulate(12, enforce=True).traces

    expected = predict()
    request.getfixturevalue("two_threads")
    assert predict() == expected
