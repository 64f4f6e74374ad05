"""A reader in one function: the tokens whose input embeddings lie most along the activation."""

from workspacebench import TokenReadout


def nearest_embedding(vectors, layers, *, subject, top=10):
    table = subject.model.get_input_embeddings().weight
    best = (vectors.to(table) @ table.T).topk(top).indices.tolist()
    return [TokenReadout([subject.tokenizer.decode([each]) for each in row]) for row in best]
