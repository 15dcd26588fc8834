"""Digests of what a test asked a switch and what it answered, and a file of BMv2's."""

import hashlib
import json

_VERSION = 1
_HOW = "on a machine with BMv2, run: WIRESUM_RECORD=1 pytest tests/p4src -k bmv2"


class Transcript:
    def __init__(self):
        self._questions = hashlib.sha256()
        self._answers = hashlib.sha256()

    def add(self, question, answer=None):
        self._questions.update(repr(question).encode())
        self._answers.update(repr(answer).encode())

    def digests(self):
        return self._questions.hexdigest()[:16], self._answers.hexdigest()[:16]


class Recording:
    """BMv2's transcript for each case, valid for one compilation of the program."""

    def __init__(self, path, program_paths):
        self._path = path
        programs = b"".join(program.read_bytes() for program in program_paths)
        self._label = {"version": _VERSION, "program": hashlib.sha256(programs).hexdigest()}
        self._new_cases = {}

    def record(self, case, transcript):
        """Replace the file with the cases recorded through this object."""
        self._new_cases[case] = " ".join(transcript.digests())
        document = self._label | {"cases": dict(sorted(self._new_cases.items()))}
        self._path.write_text(json.dumps(document, indent=1) + "\n")

    def objection(self, case, transcript):
        """Why the transcript is not the recorded one, or None if it is."""
        document = json.loads(self._path.read_text())
        cases = document.pop("cases")
        if document != self._label:
            return f"{self._path.name} was recorded from another compiled program; {_HOW}"
        if case not in cases:
            return f"{self._path.name} lacks {case}; {_HOW}"
        questions, answers = transcript.digests()
        recorded_questions, recorded_answers = cases[case].split()
        if questions != recorded_questions:
            return f"{case} asks other things than when it was recorded; {_HOW}"
        if answers != recorded_answers:
            return f"in {case}, this switch's answers differ from those recorded from BMv2"
        return None
