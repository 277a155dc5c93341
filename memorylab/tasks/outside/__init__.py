"""Gymnasium tasks, brought in for our agents. (gym_wrapper.py takes our tasks out to others.)"""
