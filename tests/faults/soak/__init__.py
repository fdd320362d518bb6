"""Submit many jobs under a seeded mix of faults, and compare the library's answers with the jobs' own run log.

The seed fixes the jobs. What each fault strikes depends on timing.
"""
