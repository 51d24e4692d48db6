"""For tests of whole checks at small boundaries."""

import largetensor as lt

SMALL = [2**12]


def outcome_of(*arguments, check=lt.check, **options):
    try:
        return check(*arguments, **options)
    except (lt.CheckFailed, lt.CheckSkipped) as error:
        return error.outcome
