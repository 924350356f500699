"""The memory that the thread pool's native code shares with Python."""

from lanewise.runtime.cores import MOST_THREADS

STATE_SYMBOL = "lanewise_pool"

# The state is records of 64-bit words, each on cache lines of its own: the pool's, the job's,
# and then one for each thread, of which the first is the caller's.
RECORD_WORDS = 16
STATE_WORDS = (2 + MOST_THREADS) * RECORD_WORDS
# LIMIT_KEY is the key of a thread-local word: the most threads for that thread's calls, or 0.
THREADS, WORKERS, BUSY, DECLINED, LIMIT_KEY = range(5)
TASK, CLOSURE, EXTENT, MEMBERS, SHARE, STATUS, FLOAT_MODE = range(RECORD_WORDS, RECORD_WORDS + 7)
PHASE, TAKEN, LOCK = range(3)
IDLE, ASLEEP, INVITED, WORKING = range(4)
