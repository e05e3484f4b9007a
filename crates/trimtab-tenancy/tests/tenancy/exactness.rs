//! Quotas under churn, faults and requests that fail.
