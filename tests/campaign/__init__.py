"""Seeded schedules in which a whole trainer writes while the agent, the store and the network fail.

volume, event_writers, log_writers, trainer    what is written, and what the agent owes for it
faults, schedule, servers                      what goes wrong, and where
readers, arrivals, judge, accounts             what arrived, and whether that is right; they know no agent
old_faults                                     patches that the campaign must catch
"""
