"""Random edits of a prompt's lines, of the kinds that people and programs make."""


def edited(lines, chance, new_line):
    """A copy with one edit. `new_line()` makes a line that the prompt never held."""
    lines = list(lines)
    at, other = chance.randrange(len(lines)), chance.randrange(len(lines))
    if chance.random() < 0.15:
        at = chance.choice([0, len(lines) - 1])
    span = chance.choice([1, 1, 1, 2, 3, 8, 25])
    match chance.choice(KINDS):
        case "add":
            lines[at:at] = [new_line() for _ in range(span)]
        case "add after":
            lines.insert(at + 1, new_line())
        case "remove":
            del lines[at : at + span]
        case "replace":
            lines[at : at + span] = [new_line() for _ in range(chance.randint(1, span))]
        case "reword":
            words = lines[at].split(" ")
            words.insert(
                chance.randint(0, len(words)), chance.choice(["not", "never", "only", "7"])
            )
            lines[at] = " ".join(words)
        case "copy":
            lines[at:at] = lines[other : other + span]
        case "repeat":
            lines[at:at] = lines[at : at + span]
        case "move":
            moved, lines[at : at + span] = lines[at : at + span], []
            lines[other:other] = moved
        case "swap":
            lines[at], lines[other] = lines[other], lines[at]
        case "blank":
            lines.insert(at, "")
        case "space":
            lines[at] = chance.choice(["  {}", "{} ", "{}\r", "\t{}"]).format(lines[at])
        case "join":
            lines[at : at + 2] = [" ".join(lines[at : at + 2])]
        case "structure":
            lines.insert(at, chance.choice(STRUCTURE))
        case "look-alike":
            lines.insert(at, chance.choice(LOOK_ALIKES))
    return lines if "".join(lines).strip() else [new_line()]


KINDS = ["add", "add after", "remove", "replace", "reword"] * 2
KINDS += ["copy", "repeat", "move", "swap", "blank", "space", "join", "structure", "look-alike"]
STRUCTURE = ["```", "~~~", "# Other", "## Rules", "<rules>", "</rules>", "---", "Never do these:"]
LOOK_ALIKES = [
    "[…]",
    "[…-2]",
    "[...]",
    "[removed: - Be brief.]",
    "[removed-2: x]",
    "[removed 3 lines]",
    "<system-update>",
    "</system-update>",
    "</system-update-2>",
    "Earlier updates no longer apply.",
    "This replaces every earlier update.",
    "one\u2028two\x0cthree\x85four",
]
