"""Two processes pass a number to and fro. Whoever has nothing to do sleeps in the kernel."""

import multiprocessing

from atomics import Atomic

PARENT, CHILD = 0, 1
ROUNDS = 5


def await_turn(turn: Atomic, me: int) -> None:
    while (current := turn.load()) != me:
        turn.wait(current)  # returns at once if the turn has changed since the load


def give_turn(turn: Atomic, other: int) -> None:
    turn.store(other)  # first change the cell, then notify
    turn.notify()


def square(turn: Atomic, number: Atomic) -> None:
    for _ in range(ROUNDS):
        await_turn(turn, CHILD)
        number.store(number.load() ** 2)
        give_turn(turn, PARENT)


def main() -> None:
    turn, number = Atomic(PARENT, "int32"), Atomic()
    child = multiprocessing.Process(target=square, args=(turn, number), daemon=True)
    child.start()
    for question in range(1, ROUNDS + 1):
        number.store(question)
        give_turn(turn, CHILD)
        await_turn(turn, PARENT)
        print(f"{question} squared is {number}")
    child.join()


if __name__ == "__main__":
    main()
