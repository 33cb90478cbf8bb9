"""Matrix factorization that looks at its loss in every third step, to lower the rate on a plateau."""

import torch
from torch import nn

USERS, FILMS, RANK = 500, 300, 16

users, films = nn.Embedding(USERS, RANK).cuda(), nn.Embedding(FILMS, RANK).cuda()
optimizer = torch.optim.SGD([users.weight, films.weight], 0.1, momentum=0.9)
plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer)
ratings = torch.rand(USERS, FILMS, device="cuda") * 5

for step in range(150):
    who, what = torch.randint(USERS, (256,), device="cuda"), torch.randint(FILMS, (256,), device="cuda")
    loss = ((users(who) * films(what)).sum(1) - ratings[who, what]).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 3 == 2:
        plateau.step(loss.item())  # <- readback-per-run
