"""Calls through the providers' Batch APIs, at half price.

A batch takes hours, and holds more calls than could wait in memory. So work is replayed: an attempt runs until all
its calls wait, and is dropped. Those calls go out in batches, and the next attempt gets further on their replies.
Your own rewards may therefore run several times on one response, and a judge's own `log:` may repeat a judgment.
`deadline`, `hedge` and the rate limits do not apply, and only the first `base_url` is used.

**Rounds.** A round holds every call that can be made so far, and observers see it as `Progress.waiting`. It is split
only at the provider's limits (50,000 calls or 200 MB at OpenAI, 100,000 or 256 MB at Anthropic), and its batches run
side by side. A later stage of a cascade adds a round. So does a call that is submitted again, and a reply that was cut
off or gave no verdict. Under a budget, a round takes only the calls whose greatest likely cost still fits, and the run
stops when less than 5% of the budget is left and that cannot cover the waiting calls.

**Direct calls.** These are made at once, at full price, and count against the budget:

- The retries and control calls that decide whom to blame, including a judge's third try and a group judge's search for
  the response at fault. Each depends on the one before it, so in batches they would take a day each. A response that
  the provider refuses adds no round, one that the judge declines adds one, and an endless reply adds three.
- Calls to a local model, a backend from another package, or a server with `prices: {input: 0, output: 0}`.
- Calls that your own rewards make through a blocking method, such as `judge.score`.

**Resuming.** A batch is recorded before it is submitted, so even after SIGKILL it is found and not submitted twice: at
OpenAI by its input file, and at Anthropic by the ids in its results. A run may be resumed with or without `--batch`,
but not without it while a batch's results are still to be read.

**Failures.**

- A call that expired, was cancelled, is missing, or got a 429 or 5xx goes in the next round, for three tries in all
  (fewer under a lower `max_retries`). Then it has failed, except that a server error such as a 500 is tested for blame.
- A parameter that the model rejects is dropped, also after a restart, and the call goes in the next round.
- A bad key, an unknown model, no quota, or a server with no Batch API stops the run.
- After a failed submission, the batch is looked for at the provider and sent again only if it is not there. Six
  failures stop the run.
- A failed poll or download is tried again for an hour. Then the run stops, and can be resumed.
- At OpenAI's limit on queued tokens, rounds are halved until they fit.
- `max_failure_rate` and the limit on blamed responses apply to the whole run. They are checked after each round, and
  past the first 1,000 episodes also while results are read, so that a broken judge is not retried at full price on
  every row.
"""

from llenvs.inference.batches.attempt import Attempt
from llenvs.inference.batches.scheduler import BatchScheduler
from llenvs.inference.batches.submitter import BATCH_PRICE

__all__ = ["BATCH_PRICE", "Attempt", "BatchScheduler"]
