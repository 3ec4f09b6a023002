"""`sparring train --dry-run`: what a run would read, score and need, without loading weights or writing anything."""

from collections.abc import Sequence

from sparring import ranks
from sparring.api.material import Material
from sparring.config import Config
from sparring.engine import Pair
from sparring.engine.sizing import expected_memory
from sparring.pretrained import Hardware
from sparring.records import Row
from sparring.results import Plan

_ROWS_MEASURED = 200


def rehearse(config: Config, material: Material, held_out: Sequence[Row]) -> Plan:
    chat, hardware = material.model.chat(config.max_tokens), Hardware.choose(config)
    rows, safeguards = material.split()
    counts = {
        "to train on": len(rows),
        "of those, benign": sum(row.benign for row in rows),
        "bundled anchors": len(safeguards.anchors),
        "for the guard": len(safeguards.validation),
        "held out": len(held_out),
    }
    pairs = [Pair.of(chat, row) for row in rows[:: 1 + len(rows) // _ROWS_MEASURED]]
    longest = max(len(pair.prompt + pair.chosen + pair.rejected) for pair in pairs) + config.attack_tokens
    memory = expected_memory(material.model.config, config, hardware, ranks.launched(), longest)
    if material.attacker:
        alone = config.model_copy(update={"method": "dpo", "full_finetune": False})
        own = expected_memory(material.attacker.config, alone, hardware, ranks.launched(), longest)
        memory["the attacker's model"] = own["weights"] + own["players and their optimizers"]
    first = {"chosen": pairs[0].chosen, "rejected": pairs[0].rejected} if rows[0].has_pair else {}
    replies = {name: [chat.tokenizer.decode([token]) for token in ids] for name, ids in first.items()}
    where = f"{str(hardware.dtype).removeprefix('torch.')} on {hardware.device}"
    return Plan(counts, chat.tokenizer.decode(pairs[0].prompt), replies, where, memory)
