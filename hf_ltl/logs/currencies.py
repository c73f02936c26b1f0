"""The currency signs and codes that may stand before or after an amount."""

import unicodedata

_ISO_4217 = """
    AED AFN ALL AMD ANG AOA ARS AUD AWG AZN BAM BBD BDT BGN BHD BIF BMD BND BOB BRL BSD BTN BWP BYN BZD CAD CDF CHF CLP
    CNY COP CRC CUP CVE CZK DJF DKK DOP DZD EGP ERN ETB EUR FJD FKP GBP GEL GHS GIP GMD GNF GTQ GYD HKD HNL HRK HTG HUF
    IDR ILS INR IQD IRR ISK JMD JOD JPY KES KGS KHR KMF KPW KRW KWD KYD KZT LAK LBP LKR LRD LSL LYD MAD MDL MGA MKD MMK
    MNT MOP MRU MUR MVR MWK MXN MYR MZN NAD NGN NIO NOK NPR NZD OMR PAB PEN PGK PHP PKR PLN PYG QAR RON RSD RUB RWF SAR
    SBD SCR SDG SEK SGD SHP SLE SOS SRD SSP STN SVC SYP SZL THB TJS TMT TND TOP TRY TTD TWD TZS UAH UGX USD UYU UZS VES
    VND VUV WST XAF XCD XCG XOF XPF YER ZAR ZMW ZWG
"""
_ISO_CODES = frozenset(_ISO_4217.split())

_CODES_BY_SIGN = {
    "$": "USD CAD AUD NZD SGD HKD TWD MXN ARS CLP COP",
    "US$": "USD",
    "C$": "CAD",
    "CA$": "CAD",
    "A$": "AUD",
    "AU$": "AUD",
    "NZ$": "NZD",
    "S$": "SGD",
    "HK$": "HKD",
    "NT$": "TWD",
    "MX$": "MXN",
    "R$": "BRL",
    "€": "EUR",
    "£": "GBP",
    "¥": "JPY CNY",
    "円": "JPY",
    "元": "CNY",
    "₹": "INR",
    "₩": "KRW",
    "₽": "RUB",
    "₺": "TRY",
    "₪": "ILS",
    "₴": "UAH",
    "₫": "VND",
    "฿": "THB",
    "₱": "PHP",
    "₦": "NGN",
    "Euro": "EUR",
    "RMB": "CNY",
    "Rs": "INR PKR LKR NPR",
    "Rp": "IDR",
    "Fr": "CHF",
    "kr": "SEK NOK DKK ISK",
    "zł": "PLN",
    "Kč": "CZK",
    "Ft": "HUF",
    "lei": "RON",
}
_CODES_WITH_SIGN = frozenset(" ".join(_CODES_BY_SIGN.values()).split())


def get_currency_codes(text: str) -> frozenset[str]:
    """Return the currencies that a sign or a code can denote.

    Args:
        text: What stands beside the digits, with its spaces, such as `"$"` or `"EUR "`.

    Returns:
        ISO 4217 codes, or the sign itself if it has no known code. The set is empty if `text` is no currency.
    """
    name = text.strip().removesuffix(".")
    if name in _CODES_BY_SIGN:
        return frozenset(_CODES_BY_SIGN[name].split())
    if len(name) == 1 and unicodedata.category(name) == "Sc":
        return frozenset([name])
    # Many codes are also words, so "TOP10" and "top 10" are no amounts. Those of the major currencies are not.
    if name.upper() in _CODES_WITH_SIGN or (name in _ISO_CODES and name != text):
        return frozenset([name.upper()])
    return frozenset()
