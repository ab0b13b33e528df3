import threading

from gsnhv_jax.training import batches


def test_one_batch_is_shared_out_over_the_threads_and_keeps_its_order(monkeypatch):
    monkeypatch.setattr(batches, "thread_count", lambda: 6)
    together = threading.Barrier(6, timeout=300)

    def make(step, number):
        together.wait()
        return step, number

    assert list(batches.made_ahead(make, [7], range(6))) == [[(7, number) for number in range(6)]]


def test_it_runs_only_a_little_ahead_of_an_endless_run(monkeypatch):
    monkeypatch.setattr(batches, "thread_count", lambda: 4)
    steps = iter(range(10**9))
    stream = batches.made_ahead(lambda step, number: step, steps, range(2))
    assert [next(stream), next(stream)] == [[0, 0], [1, 1]]
    stream.close()
    assert next(steps) == 5
