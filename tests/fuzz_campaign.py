"""A long seeded fuzz of every parser and the stages after them: `python tests/fuzz_campaign.py`.

Exits with 1 if any round fails. A failure prints the options that repeat that round alone.
"""

import argparse
import logging
import os
import random
import resource
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # its threads' stacks would count against the memory cap

import numpy as np

from peewit.capture.files import CaptureFiles
from peewit.decode.decoder import Decoder
from peewit.detect.model import load_model
from peewit.detect.settings import DetectionSettings
from peewit.errors import PeewitError
from peewit.pipeline import Pipeline
from support.capture_files import START, frames_of
from support.fuzzing import TRIALS
from support.mutate import check_frames, check_packets, mutated_file, mutated_frames

PACKETS_A_ROUND, FILES_A_ROUND = 100_000, 100
TRIALS_A_ROUND = 20  # of each other parser
BATCH = 10_000


def analyse(batches, model):
    """Take the batches through a decoder, checking what it gives, and through a whole pipeline."""
    decoder, pipeline = Decoder(), Pipeline(model, DetectionSettings(), sensor="fuzz", replay=True)
    try:
        for frames in batches:
            check_frames(frames)
            check_packets(frames, *decoder.decode(frames))
            pipeline.feed(frames)
    finally:
        pipeline.finish()


def packet_batches(rng):
    now = START
    for _ in range(PACKETS_A_ROUND // BATCH):
        links, contents, lengths = mutated_frames(rng, BATCH)
        times = now + np.arange(BATCH) * rng.choice((0, 1000, 100_000))
        yield frames_of(contents, links, lengths, times)
        now = int(times[-1]) + rng.choice((0, 0, 1, -3600, 14 * 86400)) * 10**9


def run_round(rng, model, path):
    analyse(packet_batches(rng), model)
    refused = 0
    for _ in range(FILES_A_ROUND):
        path.write_bytes(mutated_file(rng))
        try:
            analyse(CaptureFiles([path]), model)
        except PeewitError as error:
            assert str(error).isprintable()
            refused += 1
    for trial in TRIALS * TRIALS_A_ROUND:
        trial(rng)
    return refused


def time_out(*_):
    raise TimeoutError("the round took too long")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--rounds", type=int, default=100, help=f"of {PACKETS_A_ROUND} packets, {FILES_A_ROUND} files")
    parser.add_argument("--seed", type=int, default=0, help="of the first round")
    parser.add_argument("--model", default="default", help="name or file")
    parser.add_argument("--max-memory", type=int, default=1024, help="MB of address space")
    parser.add_argument("--max-seconds", type=int, default=120, help="for one round")
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_AS, (options.max_memory << 20,) * 2)
    signal.signal(signal.SIGALRM, time_out)
    logging.disable(logging.WARNING)

    model, failed, refused = load_model(options.model), 0, 0
    with tempfile.TemporaryDirectory() as folder, np.errstate(all="raise", under="ignore"):
        for seed in range(options.seed, options.seed + options.rounds):
            signal.alarm(options.max_seconds)
            try:
                refused += run_round(random.Random(seed), model, Path(folder, "capture"))
            except Exception:
                failed += 1
                print(f"{traceback.format_exc()}Repeat with --seed {seed} --rounds 1\n", flush=True)
    signal.alarm(0)
    passed = options.rounds - failed
    print(
        f"{passed * PACKETS_A_ROUND:,} packets, {passed * FILES_A_ROUND:,} files ({refused:,} refused) and "
        f"{passed * TRIALS_A_ROUND:,} trials of each other parser passed; "
        f"{failed} rounds failed; {time.process_time():.0f} CPU seconds"
    )
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
