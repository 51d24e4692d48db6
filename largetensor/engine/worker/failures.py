"""What an exception in the worker means for a check."""

import traceback

from largetensor.backends.errors import Refused, Unsupported, UnsupportedAnywhere
from largetensor.engine.target import Target
from largetensor.memory import core
from largetensor.memory.cuda.driver import DeviceFault
from largetensor.model.errors import NoRoomAnywhere, UsageError, is_shortage
from largetensor.model.outcome import Failure, Verdict


def failure_of(error: Exception, target: Target) -> Failure:
    """Call it while the error is being handled."""
    if own := target.failure_of(error):
        return own
    if isinstance(error, core.NoMockedMemory | MemoryError) or is_shortage(error):
        reason = str(error) or "the system refused an allocation"
        return Failure(Verdict.NO_ROOM, reason, on_any_machine=isinstance(error, NoRoomAnywhere))
    if isinstance(error, core.Unavailable):
        return Failure(Verdict.UNSUPPORTED, str(error))
    if isinstance(error, Unsupported):
        on_any_machine = isinstance(error, UnsupportedAnywhere)
        return Failure(Verdict.UNSUPPORTED, str(error), on_any_machine=on_any_machine)
    if isinstance(error, Refused):
        return Failure(Verdict.REFUSED, str(error))
    if isinstance(error, DeviceFault):  # the large call's own is the trial's to report
        return Failure(Verdict.ERROR, f"the GPU faulted outside the large call: {error}")
    if isinstance(error, UsageError):
        verdict = Verdict.NO_ROOM if is_shortage(error.__cause__) else Verdict.ERROR
        return Failure(verdict, str(error))
    return Failure(Verdict.ERROR, f"the case could not be evaluated:\n{traceback.format_exc(-3)}")
