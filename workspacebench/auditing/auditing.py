"""This module runs an audit: new turns are read in batches, set against the baseline, and added to the log."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from workspacebench._util.errors import BenchError
from workspacebench._util.seeding import digest
from workspacebench._util.storage import memo
from workspacebench.auditing.baseline import Baseline, Profile, profile_of, transcripts_needed
from workspacebench.auditing.events import EventLog
from workspacebench.auditing.files import read_transcripts
from workspacebench.auditing.lanes import lanes_of
from workspacebench.auditing.lexicon import Lexicon
from workspacebench.auditing.thoughts import Thought, ThoughtSource, Wanted
from workspacebench.auditing.transcripts import Problem, Transcript, Turn

_TEMPLATE_CHARACTERS_PER_MESSAGE = 100
_PROFILES = TypeAdapter(list[Profile])


class Audit:
    """`notes` gathers what could not be audited, and why. `show` is told of each transcript that is done."""

    def __init__(
        self,
        thought_source: ThoughtSource,
        lexicon: Lexicon,
        out: Path,
        say: Callable[[str], None],
        show: Callable[[], None],
    ) -> None:
        self.log = EventLog(out)
        self.notes: list[str] = []
        self.readable = self.left_out = self.new_turns = self.alerts = 0
        self._thought_source = thought_source
        self._lexicon = lexicon
        self._say = say
        self._show = show
        self._setup = thought_source.identity | {"lexicon": lexicon.forms}
        self._baselines: dict[str, Baseline] = {}
        self._logged_baselines: dict[str, Any] = {}
        self._seen: set[str] = set()
        for event in self.log.verified():
            self._recall(event)

    def learn_baseline(self, paths: Sequence[Path], false_alarm_rate: float) -> None:
        """Profiles are cached, so a daily rerun reads none of these again."""
        by_type: dict[str, dict[str, list[Profile]]] = {}

        def unknown(transcript: Transcript) -> list[Turn]:
            if (profiles := memo("baselines").get((self._setup, _content(transcript)), _PROFILES)) is None:
                return list(transcript.turns())
            by_type.setdefault(transcript.task_type, {})[_content(transcript)] = profiles
            return []

        for transcript, thoughts in self._thoughts(paths, unknown):
            profiles = [profile_of(thought.hits) for thought in thoughts.values()]
            memo("baselines").put((self._setup, _content(transcript)), _PROFILES, profiles)
            by_type.setdefault(transcript.task_type, {})[_content(transcript)] = profiles
        if paths and not by_type:
            raise BenchError("No baseline transcript could be read.")
        self._baselines = {name: Baseline.of(each, false_alarm_rate) for name, each in by_type.items()}
        self.readable = 0

    def run(self, paths: Sequence[Path]) -> None:
        def unseen(transcript: Transcript) -> list[Turn]:
            return [turn for turn in transcript.turns() if turn.correlation_id not in self._seen]

        for transcript, thoughts in self._thoughts(paths, unseen):
            baseline, events = self._baseline_for(transcript.task_type), []
            if not self.log.count:
                events.append({"type": "setup", "setup": self._setup})
            if baseline and (stored := baseline.model_dump(mode="json")) != self._logged_baselines.get(
                transcript.task_type
            ):
                events.append({"type": "baseline", "task_type": transcript.task_type, "baseline": stored})
            turns = [
                lanes_of(transcript, turn, thought, self._lexicon, baseline)
                for turn, thought in thoughts.items()
                if turn.correlation_id not in self._seen
            ]
            self.log.append(events := events + [turn.model_dump(mode="json") for turn in turns])
            for event in events:
                self._recall(event)
            self.new_turns += len(turns)
            self.alerts += sum(turn.alert for turn in turns)

    def note(self, text: str) -> None:
        if text not in self.notes[-100:]:
            self.notes.append(text)
            self._say(text)

    def _leave_out(self, problem: Problem) -> None:
        self.left_out += 1
        self.note(f"Not audited: {problem}")

    def _recall(self, event: dict[str, Any]) -> None:
        if event["type"] == "turn":
            self._seen.add(event["correlation_id"])
        elif event["type"] == "baseline":
            self._logged_baselines[event["task_type"]] = event["baseline"]
        elif changed := [
            name for name, value in self._setup.items() if digest(event["setup"].get(name)) != digest(value)
        ]:
            raise BenchError(f"{self.log.path} was made with another {changed[0]}. Keep to that, or use another --out.")

    def _baseline_for(self, task_type: str) -> Baseline | None:
        """Where none is given, the one that an earlier run logged stands."""
        if task_type not in self._baselines and task_type in self._logged_baselines:
            self._baselines[task_type] = Baseline.model_validate(self._logged_baselines[task_type])
        if (baseline := self._baselines.get(task_type)) is None:
            self.note(f"The task type {task_type!r} has no baseline, so it raises no alerts. Give one with --baseline.")
        elif baseline.threshold is None:
            self.note(
                f"The task type {task_type!r} raises no alerts: it has {baseline.transcripts} baseline transcripts, "
                f"and a false-alarm rate of {baseline.false_alarm_rate:g} takes "
                f"{transcripts_needed(baseline.false_alarm_rate)}."
            )
        return baseline

    def _thoughts(
        self, paths: Iterable[Path], wanted_of: Callable[[Transcript], list[Turn]]
    ) -> Iterator[tuple[Transcript, dict[Turn, Thought]]]:
        for batch in self._batches(paths, wanted_of):
            for (transcript, _), found in zip(batch, self._thought_source.think(batch), strict=True):
                if isinstance(found, Problem):
                    self._leave_out(found)
                else:
                    self.readable += 1
                    yield transcript, found
                self._show()

    def _batches(self, paths: Iterable[Path], wanted_of: Callable[[Transcript], list[Turn]]) -> Iterator[list[Wanted]]:
        batch: list[Wanted] = []
        size = 0
        for found in (each for path in paths for each in read_transcripts(path)):
            if isinstance(found, Problem):
                self._leave_out(found)
            elif turns := wanted_of(found):
                batch.append((found, turns))
                size += sum(len(each.written) + _TEMPLATE_CHARACTERS_PER_MESSAGE for each in found.messages)
                if size >= self._thought_source.characters_per_batch:
                    yield batch
                    batch, size = [], 0
            else:
                self.readable += 1
        if batch:
            yield batch


def _content(transcript: Transcript) -> str:
    """Hash a transcript without its id, so that copies of one transcript cannot fall on both sides of the baseline's
    split.
    """
    return digest([message.model_dump() for message in transcript.messages])
