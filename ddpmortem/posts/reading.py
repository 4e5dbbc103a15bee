"""Adds what a post's code shows to the source checks' evidence, and says in the report how the post was read."""

from dataclasses import replace
from functools import partial

from ddpmortem.diagnose.write.reporting import SourceEvidence
from ddpmortem.facts.phrases import counted
from ddpmortem.posts import wording
from ddpmortem.posts.parts import Post
from ddpmortem.report.model import Report

_NO_OUTPUT = (
    "The post holds no error or log of the job, and a description is not evidence. Add what every rank printed.",
    "If the job hangs, `ddpmortem snapshot` on its node names the rank and the line (or `py-spy dump --pid PID`).",
    "If it trains wrongly, run `ddpmortem check` on the whole project, or start it as `ddpmortem run -- COMMAND`.",
)


def with_code_of(post: Post, name: str, source: SourceEvidence) -> SourceEvidence:
    if not post.pieces:
        return source
    from ddpmortem.posts import checking, program

    code = program.program_of(post, name)
    if code is None:
        return source
    shown, held = checking.claims_on(code)
    claims = sorted([*source.claims, *shown], key=lambda claim: claim.confidence == "possible")
    return replace(
        source, claims=claims, explains=partial(checking.explains, code), if_logs_agree=[*source.if_logs_agree, *held]
    )


def annotate(report: Report, post: Post) -> None:
    report.is_post = True
    if code := post.indexes("code"):
        report.notes.append(f"Checked {counted(len(code), 'line')} of code.")
    for finding in report.findings:
        line = finding.evidence[0].line if finding.evidence and finding.rule != "source_check" else None
        if line and post.kinds[line - 1] == "prose":
            finding.confidence = "possible"
            finding.details.append("This is quoted in a sentence; paste the whole traceback to confirm it.")
    has_output = any(wording.is_printed(post.lines[index]) for index in post.indexes("output"))
    if report.root_cause is None and not has_output:
        report.next_steps = list(_NO_OUTPUT)
