"""One training step of a small transformer, for `largetensor scan torch`."""

import torch
from torch import nn
from torch.nn import functional

WORDS, WIDTH, HEADS, BATCH, CONTEXT = 1024, 256, 4, 3, 32


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first_norm, self.second_norm = nn.LayerNorm(WIDTH), nn.RMSNorm(WIDTH)
        self.queries, self.mixed = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.feed = nn.Sequential(
            nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Dropout(0.1), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x):
        parts = self.queries(self.first_norm(x)).unflatten(-1, (3, HEADS, -1))
        heads = parts.permute(2, 0, 3, 1, 4).unbind()
        attended = functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.mixed(attended.transpose(1, 2).flatten(2))
        return x + self.feed(self.second_norm(x))


torch.manual_seed(0)
model = nn.Sequential(nn.Embedding(WORDS, WIDTH), Block(), Block(), nn.Linear(WIDTH, WORDS))
optimizer = torch.optim.AdamW(model.parameters())
tokens = torch.randint(WORDS, (BATCH, CONTEXT + 1))
logits = model(tokens[:, :-1])
functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten()).backward()
nn.utils.clip_grad_norm_(model.parameters(), 1.0)
optimizer.step()
