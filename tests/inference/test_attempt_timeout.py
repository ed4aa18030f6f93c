import asyncio

import pytest

from llenvs.inference.attempt_timeout import AttemptTimeout
from tests.inference.simulation import simulate


@pytest.mark.parametrize(
    ("timeout", "interrupts", "cancels", "outcome"),
    [
        (None, 0, 0, str),
        (5, 0, 0, str),
        (2, 0, 0, TimeoutError),
        (5, 2, 0, TimeoutError),
        (5, 0, 1, asyncio.CancelledError),
        (5, 1, 1, asyncio.CancelledError),
    ],
)
def test_an_interruption_is_a_timeout_and_the_callers_cancellation_goes_on(timeout, interrupts, cancels, outcome):
    attempts = []

    async def call():
        try:
            with AttemptTimeout(0, 1, timeout) as attempt:
                attempts.append(attempt)
                result = await asyncio.sleep(3, "reply")
        except TimeoutError as error:
            result = error
        await asyncio.sleep(10)  # Neither the timer nor a second interruption outlives the block.
        assert not asyncio.current_task().cancelling()
        return result

    async def main():
        task = asyncio.create_task(call())
        await asyncio.sleep(1)
        for stop in [attempts[0].interrupt] * interrupts + [task.cancel] * cancels:
            stop()
        return (await asyncio.gather(task, return_exceptions=True))[0]

    assert type(simulate(main)) is outcome
