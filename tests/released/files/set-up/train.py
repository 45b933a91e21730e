import timm

print(timm)
