"""Pictures: graphs and plots. Graphviz and matplotlib load only when one is drawn."""
