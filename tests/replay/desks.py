"""Apps whose code a test changes between the recording and the replay."""

from onceward import Agent, Onceward
from onceward.models import FunctionModel, Model, Reply, Usage, call, reply
from onceward.replay import replay

ROLES = {"finance": ["ana", "bo"], "legal": ["cy"]}


def app_of(*agents, **options):
    return Onceward(agents, roles=ROLES, **options)


def refunding(share=1.0):
    """A plan that looks up the order and refunds it. A message names another amount."""

    def plan(turn):
        if turn.number == 0:
            return reply(call("order", number=turn.input))
        if turn.heard:
            return reply(call("refund", number=turn.input, cents=int(turn.heard[-1].text)))
        last = turn.results[0]
        if last.tool == "order":
            return reply(call("refund", number=turn.input, cents=int(last.value["cents"] * share)))
        return reply(output={"status": last.status, "cents": last.args["cents"], "receipt": last.value})

    return plan


def clerk(plan, *tools, **options):
    model = plan if isinstance(plan, Model) else FunctionModel(plan)
    return app_of(Agent("clerk", model=model, tools=tools, **options))


def in_turns(*replies):
    return lambda turn: replies[turn.number]


class Talker(Model):
    """A language model, as far as a replay can tell: it has a name and a price."""

    def __init__(self, plan, name="talker", tokens=1000):
        self.name, self._plan, self._tokens = name, plan, tokens

    def reply(self, turn):
        said = self._plan(turn)
        return Reply(said.text, said.calls, said.output, usage=Usage(input_tokens=self._tokens))

    def cost(self, usage):
        return usage.tokens / 1e6


def played(app, run, **options):
    (result,) = replay(app, run, **options).runs
    return result


def changes(result):
    return [(each.change, each.tool) for each in result.writes]


def assert_same(app, run):
    result = played(app, run)
    assert (result.verdict, result.output) == ("same", "same"), str(result)
    assert result.after.status == run.status
    assert result.after.usage == result.before.usage
    return result
