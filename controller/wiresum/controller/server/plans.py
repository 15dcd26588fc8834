"""Plans for jobs: made in a child process, one at a time, and cached."""

import asyncio
import pickle
import sys
from collections import OrderedDict

from wiresum import ControllerError, Error
from wiresum.controller.core.jobs import Forecast, ManagedJob
from wiresum.controller.planning.questions import Advice, Question, without_plan
from wiresum.rpc import controller_pb2 as pb
from wiresum.rpc.limits import PLANNING_SECONDS

_ANSWERS_KEPT = 128
_MOST_WAITING = 32
_MOST_FORECASTS = 256


class Plans:
    def __init__(self) -> None:
        self._answers: OrderedDict[Question, asyncio.Task[list[Advice]]] = OrderedDict()
        self._turn = asyncio.Lock()

    async def answer(
        self, job: ManagedJob, request: pb.PlanRequest, question: Question
    ) -> pb.PlanList:
        if question not in self._answers:
            if sum(not task.done() for task in self._answers.values()) >= _MOST_WAITING:
                raise ControllerError("the controller has too many plans to make")
            self._answers[question] = task = asyncio.create_task(self._consult(question))
            task.add_done_callback(lambda task: self._forget_failure(question, task))
        self._answers.move_to_end(question)
        for old in list(self._answers)[:-_ANSWERS_KEPT]:
            if self._answers[old].done():
                del self._answers[old]
        reply = pb.PlanList()
        # One rank that hangs up must not end the planning for the others.
        for common, hops in await asyncio.shield(self._answers[question]):
            plan = reply.plans.add()
            plan.CopyFrom(common)
            plan.MergeFromString(hops[request.lease.rank])
            if len(job.forecasts) < _MOST_FORECASTS:
                forced = request.forced or question.schedule is not None
                forecast = Forecast(dict(plan.seconds), forced, plan.problem)
                job.forecasts[plan.collective, plan.root, plan.size] = forecast
        return reply

    def _forget_failure(self, question: Question, task: asyncio.Task[list[Advice]]) -> None:
        if task.cancelled() or task.exception():
            self._answers.pop(question, None)

    async def _consult(self, question: Question) -> list[Advice]:
        async with self._turn:
            try:
                output = await _run_planner(pickle.dumps(question))
            except TimeoutError:
                problem = f"planning took more than {PLANNING_SECONDS:g} s"
                if not question.collective:
                    raise ControllerError(problem) from None
                return without_plan(question, question.blank_plan(), problem)
        result: list[Advice] | Error = pickle.loads(output)
        if isinstance(result, Error):
            raise result
        return result


async def _run_planner(question: bytes) -> bytes:
    command = (sys.executable, "-P", "-m", "wiresum.controller.planning.advice")
    pipe = asyncio.subprocess.PIPE
    try:
        process = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe)
    except OSError as error:
        raise ControllerError(f"the planner cannot start: {error.strerror}") from None
    try:
        async with asyncio.timeout(PLANNING_SECONDS):
            output, _ = await process.communicate(question)
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    if process.returncode:
        raise ControllerError(f"the planner failed with status {process.returncode}")
    return output
