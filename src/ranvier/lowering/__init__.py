"""From a graph to a program: flatten nesting, order the nodes, add loss, gradient and update."""
