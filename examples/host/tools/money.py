def split(cents: int, ways: int) -> list[int]:
    share, over = divmod(cents, ways)
    return [share + (index < over) for index in range(ways)]
