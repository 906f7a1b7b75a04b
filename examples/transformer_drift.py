"""A pretrained sentiment transformer in phase-change memory, over a year of drift.

It needs ``pip install transformers``, and downloads DistilBERT (270 MB) unless ``--model`` names a
folder. Its sentences are few and plain: for a real measurement, give ``--sentences`` a file with a
sentence, a tab and a label (0 negative, 1 positive) on each line.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from analog_drift import TIMES, plot
from torch import nn

from ranvier import analog

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
SCALES = {"a scale for each unit": "column", "a scale for each layer": None}
OPPOSITES = [
    ("A dull and lifeless film.", "A warm and lively film."),
    ("I hated every minute of it.", "I loved every minute of it."),
    ("The acting is wooden throughout.", "The acting is superb throughout."),
    ("It wastes a fine cast.", "It makes the most of a fine cast."),
    ("The jokes never land.", "The jokes keep landing."),
    ("I wanted my money back.", "I would gladly pay to see it again."),
    ("The plot makes no sense.", "The plot fits together perfectly."),
    ("Two hours felt like five.", "Two hours flew by happily."),
    ("The ending is a letdown.", "The ending is a triumph."),
    ("Nobody should sit through this.", "Everybody should see this."),
    ("The music grates.", "The music soars."),
    ("A lazy copy of better films.", "A fresh take on an old story."),
    ("The characters left me cold.", "The characters won me over."),
    ("It is not worth the trip.", "It is well worth the trip."),
    ("The script is a mess.", "The script is sharp and funny."),
    ("Her weakest work so far.", "Her finest work so far."),
]


def labelled(path=None):
    """Sentences and their labels: those of a file, or else the ones above."""
    if path is None:
        return [sentence for pair in OPPOSITES for sentence in pair], [0, 1] * len(OPPOSITES)
    rows = [line.rsplit("\t", 1) for line in path.read_text("utf-8").splitlines() if line]
    return [sentence for sentence, _ in rows], [int(label) for _, label in rows]


def pretrained(name, sentences):
    """The model, and the sentences as batches of its arguments."""
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name)
    options = {"padding": True, "truncation": True, "return_tensors": "pt"}
    batches = [tokenizer(sentences[n : n + 64], **options) for n in range(0, len(sentences), 64)]
    return AutoModelForSequenceClassification.from_pretrained(name), batches


@torch.no_grad()
def accuracy(model, batches, labels):
    choices = torch.cat([model.eval()(**batch).logits.argmax(-1) for batch in batches])
    return np.mean(choices.numpy() == labels)


def over_time(model, scale, seed, batches, labels):
    """The accuracy of one chip, whose devices the seed fixes, at each time."""
    tables = [name for name, part in model.named_modules() if isinstance(part, nn.Embedding)]
    devices = analog.PhaseChangeMemory()
    chip = analog.convert(model, weights=devices, scale=scale, skip=tables, seed=seed)
    arrays = [part for part in chip.modules() if isinstance(part, analog.PhaseChangeMemory)]
    scores = []
    for time in TIMES.values():
        for array in arrays:
            array.time = time
        scores.append(accuracy(chip, batches, labels))
    return scores


def main(output, model=MODEL, sentences=None, chips=3, load=pretrained):
    sentences, labels = labelled(sentences)
    model, batches = load(model, sentences)
    ideal, scores = accuracy(model, batches, labels), {}
    print(f"ideal weights: {ideal:.1%}\n{'':24}" + "".join(f"{name:>9}" for name in TIMES))
    for name, scale in SCALES.items():
        scores[name] = np.array([over_time(model, scale, n, batches, labels) for n in range(chips)])
        print(f"{name:24}" + "".join(f"{score:9.1%}" for score in scores[name].mean(0)))
    plot(ideal, scores, output, f"accuracy on {len(labels)} sentences (%)")
    return ideal, scores


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", nargs="?", type=Path, default=Path("transformer_drift.png"))
    parser.add_argument("--model", default=MODEL, help="a name on Hugging Face, or a folder")
    parser.add_argument("--sentences", type=Path)
    parser.add_argument("--chips", type=int, default=3)
    main(**vars(parser.parse_args()))
