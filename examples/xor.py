"""Learn exclusive or."""

import ranvier as rv

PATTERNS = [[0, 0], [0, 1], [1, 0], [1, 1]]
ANSWERS = [0, 1, 1, 0]


def main():
    bits = rv.TransferMechanism(input_shapes=2, name="bits")
    hidden = rv.TransferMechanism(input_shapes=10, function=rv.Logistic, name="hidden")
    answer = rv.TransferMechanism(input_shapes=1, function=rv.Logistic, name="answer")
    pathway = [bits, rv.XavierMatrix(), hidden, rv.XavierMatrix(), answer]
    net = rv.AutodiffComposition(pathway, learning_rate=5, seed=0)

    net.learn(inputs={bits: PATTERNS}, targets={answer: ANSWERS}, epochs=2000)

    outputs = net.learning_results.ravel()
    for pattern, output in zip(PATTERNS, outputs, strict=True):
        print(f"{pattern} -> {output:.3f}")
    return outputs


if __name__ == "__main__":
    main()
